"""What the user sees: job cards, the console, the file browser, traces and charts."""
