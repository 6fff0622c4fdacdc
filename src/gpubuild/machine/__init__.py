"""What this machine has: Python, torch, host compilers and NVIDIA GPUs."""
