"""An evaluation's page. Each section builds its template's values and plots its figures."""
