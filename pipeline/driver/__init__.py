"""What `sweep` and `campaign` both do around a job: the checks before it, freezing the study, and concluding."""
