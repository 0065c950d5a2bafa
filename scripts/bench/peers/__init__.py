"""The work of each row in PyTorch and its libraries. Each program takes the path of a job."""
