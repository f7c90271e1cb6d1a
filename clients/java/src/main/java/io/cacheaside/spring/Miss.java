package io.cacheaside.spring;

import io.cacheaside.internal.read.LeaselessReads.Found;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.view.View;
import io.cacheaside.internal.write.Moment;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;

/** A lookup that found nothing, which the next put of its key may be the fill of. */
final class Miss {
  /** After that its token is no good, and it is from another request in any case. */
  private static final Duration LIFE = Duration.ofMinutes(1);

  private static final ThreadLocal<AtomicLong> THREADS_CHANGES =
      ThreadLocal.withInitial(AtomicLong::new);

  final Found<Object> found;
  final Moment began;
  private final String key;
  private final Deadline end = Deadline.in(LIFE);
  private final long changesBefore = THREADS_CHANGES.get().get();

  Miss(String key, Found<Object> found, Moment began) {
    this.key = key;
    this.found = found;
    this.began = began;
  }

  /** This thread has evicted or put something. */
  static void noteChange() {
    THREADS_CHANGES.get().incrementAndGet();
  }

  boolean isOf(String name) {
    return key.equals(name);
  }

  boolean isRecent() {
    return !end.passed();
  }

  /** Whether it has a token, and its thread has changed nothing since that may have fenced that. */
  boolean isUndisturbed() {
    return found.guard() != null && changesBefore == THREADS_CHANGES.get().get();
  }

  /** A put by hand may also be the news of a write, which must then invalidate. */
  boolean looksLikeLoad(View now) {
    return isUndisturbed()
        && (now == null || now.transaction() == null || now.readOnly())
        && found.isIn(now == null ? null : now.transaction());
  }
}
