"""Reports on what was captured, for the terminal and as a web page."""
