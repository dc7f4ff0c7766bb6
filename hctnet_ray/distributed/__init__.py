"""The only importer of Ray: its runtime, folds on Train and searches on Tune."""
