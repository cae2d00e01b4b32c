"""Facts about the software and the GPUs: `table` lists them, and `survey` reads them."""
