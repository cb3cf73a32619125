"""What a person sees: tables, figures and the HTML page."""
