"""Readers and writers of scans: NIfTI, DICOM and BIDS."""
