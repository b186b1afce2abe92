kix_unit_test(IndexingTest MLIR USES KixIndexing)
