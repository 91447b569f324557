"""A DICOM node that finds, outlines and measures lung nodules in CT."""

# Also the manufacturer's model name, by which the node knows its own results.
PRODUCT = "cadnode"
__version__ = "0.1.0"
