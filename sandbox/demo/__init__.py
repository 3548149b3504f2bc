"""`refdesk demo`. Each module in `runner.SECTIONS` has `run_section(demo)`, which returns a summary line."""
