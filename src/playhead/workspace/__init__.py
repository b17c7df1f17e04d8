"""The folder that an agent works on: snapshots of it, private copies, and the seal."""
