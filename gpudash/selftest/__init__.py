"""`gpudash selftest`: tries what gpudash assumes of the driver on this machine's GPU."""
