"""The lung nodule task: a detector proposes places, and a refiner judges and outlines each."""
