"""What the commands other than launch, report and export do."""
