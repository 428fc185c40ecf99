"""The Claude client, which the judge and curation both use. Each reply is bought once."""
