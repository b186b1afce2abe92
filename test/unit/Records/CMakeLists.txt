kix_unit_test(RecordsTest USES KixRecords)
