"""Study and site files: their models, loading, and expanding a sweep into campaigns."""
