"""What all networks share: layers, devices, sampling and model folders."""
