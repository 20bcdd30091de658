"""Where in IREE a failure arises: the pass, the dispatch and the flags."""
