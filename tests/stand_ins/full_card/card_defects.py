"""With CARD_DEFECTS set, each defect is on during the one test that is meant to catch it."""

import os

DEFECTS = {
    "new tensors overlap": "test_live_tensors_do_not_overlap",
    "a pinned copy returns early": "test_a_blocking_copy_is_done_with_its_source[pinned-size=5000]",
    "resize_ drops the old values": "test_resize_keeps_the_elements_that_fit[50x1000]",
    "the accelerator miscounts": "test_the_accelerator_agrees_with_the_module",
    "results land on the current card": "test_work_stays_on_its_operands_card",
    "a copy between cards does not wait": "test_a_copy_between_cards_waits_for_its_source",
    "the cards share a generator": "test_each_card_has_a_random_state_of_its_own",
    "a stream reorders its work": "test_one_stream_runs_its_work_in_order",
    "wait_stream does nothing": "test_wait_stream",
    "wait_event does nothing": "test_wait_event",
    "Stream.synchronize does nothing": "test_stream_synchronize",
    "Stream.query is always true": "test_stream_query",
    "Event.synchronize does nothing": "test_event_synchronize",
    "Event.query is always true": "test_event_query",
    "an event stays finished": "test_an_event_that_is_recorded_again_marks_the_later_point",
    "a wait follows later records": "test_a_wait_is_for_the_record_before_it",
    "elapsed_time is in seconds": "test_elapsed_time_is_the_devices_in_milliseconds",
    "synchronize waits for one stream": "test_the_modules_synchronize_waits_for_every_stream",
    "cpu() waits for the default stream": "test_reading_on_the_host_waits_for_the_current_stream",
    "record_stream does nothing": "test_record_stream_keeps_freed_memory_from_being_used_again",
    "pinned memory is reused at once": "test_freed_pinned_memory_is_kept_until_its_copy_has_run",
    "an event misses copies": "test_an_event_covers_a_non_blocking_copy_out",
    "frees are not counted": "test_allocated_memory_follows_a_tensors_life",
    "the peak is never reset": "test_the_peak_stays_until_it_is_reset",
    "empty_cache does nothing": "test_empty_cache_returns_what_is_free_and_only_that",
    "results are kept for ever": "test_repeated_work_leaks_no_device_memory[backward]",
    "staging buffers are kept for ever": "test_repeated_work_leaks_no_host_memory[copies]",
    "running out is a plain error": "test_a_request_for_too_much_raises_and_harms_nothing",
    "the cache is never given up": "test_a_full_card_can_be_used_again",
    "set_state does nothing": "test_a_generators_state_moves_to_another",
    "set_rng_state does nothing": "test_a_saved_state_resumes_the_draws[rand]",
    "storages are loaded as zeros": "test_a_checkpoint_of_the_cpu_loads_on_the_device",
    "autocast is deaf": "test_products_run_in_the_low_precision[mm-float16]",
    "index_add adds in any order": "test_what_training_needs_repeats_its_bits[index_add]",
    "operands may be on the host": "test_an_operand_on_the_cpu_is_refused[add]",
}


def broken(defect):
    running = os.environ.get("PYTEST_CURRENT_TEST", "")
    return "CARD_DEFECTS" in os.environ and running.endswith(f"::{DEFECTS[defect]} (call)")
