"""Who is in the study: the cohort table, its groups, and the tasks that they define."""
