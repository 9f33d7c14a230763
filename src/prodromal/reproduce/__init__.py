"""The experiments of the two papers, on the user's cohort, beside the published figures."""
