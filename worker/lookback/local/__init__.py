"""Single-host deployment: private servers, workers as child processes, and the demo."""
