"""The JSRL paper's comparators on handcrafted features: ROI, PBM and LLEP."""
