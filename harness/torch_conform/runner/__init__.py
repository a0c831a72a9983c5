"""The controller: plans a run, starts and watches workers, and records. Never imports torch."""
