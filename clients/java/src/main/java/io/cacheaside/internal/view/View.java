package io.cacheaside.internal.view;

import io.cacheaside.internal.runtime.Logging;
import io.cacheaside.internal.write.Moment;
import io.cacheaside.internal.write.Transaction;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;

/**
 * A transaction or session that may show rows as they were earlier, or a connection that others may
 * need. A caller that has one never waits for another's load.
 *
 * @param began null if that is not known, and then nothing that it loads is stored
 * @param transaction null outside one
 * @param readOnly its transaction reads only what is committed
 * @param unsaved call it before a load
 */
public record View(
    Moment began, Transaction transaction, boolean readOnly, Supplier<Unsaved> unsaved) {

  private static final AtomicBoolean WARNED = new AtomicBoolean();

  /** Whether its start is known. */
  public boolean isDated() {
    if (began == null && !WARNED.getAndSet(true)) {
      Logging.LOG.warn(
          "A transaction or session began unseen, so what it loads or puts is not cached."
              + " Pass its transaction manager to Cacheaside.observe");
    }
    return began != null;
  }

  /** The BACKDATE from a token that had arrived by then, or null if its start is not known. */
  public Long backdate(long arrivedNanos) {
    return isDated() ? began.millisBefore(arrivedNanos) : null;
  }

  /** For a load on another thread, where the session must not be touched. It scans the session. */
  public View detach() {
    Unsaved fixed = unsaved.get().isSaved(null) ? Unsaved.NOTHING : Unsaved.ANYTHING;
    return new View(began, transaction, readOnly, () -> fixed);
  }
}
