"""The ipywidgets dashboard. Its JavaScript and CSS are in `static`."""
