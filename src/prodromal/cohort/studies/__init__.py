"""One reader a study: each turns its tables into `VisitRecords`."""
