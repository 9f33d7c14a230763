"""HTML reports: of an evaluation, of each scored subject, and of scan quality."""
