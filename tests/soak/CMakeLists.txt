fv_add_test(soak host test_soak.c worker.c)
set_property(TEST soak APPEND PROPERTY LABELS threads)
# A worker that is killed has no exit status in which to report a race.
set_property(TEST soak PROPERTY ENVIRONMENT TSAN_OPTIONS=halt_on_error=1)
