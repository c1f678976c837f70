"""The logic behind the `schedsvc` command: explanations, dry runs, snapshots, simulations and checks."""
