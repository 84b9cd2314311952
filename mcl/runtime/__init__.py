"""The machine and the process: devices, several processes, progress, and finding the user's code."""
