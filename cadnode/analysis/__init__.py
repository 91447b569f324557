"""From volumes to findings. Nothing here knows DICOM or sees a patient's identity."""
