package io.cacheaside.spring;

import io.cacheaside.internal.Engine;
import io.cacheaside.internal.near.Loading;
import io.cacheaside.internal.read.LeaselessReads.Found;
import io.cacheaside.internal.runtime.Deadline;
import io.cacheaside.internal.view.View;
import io.cacheaside.internal.write.Moment;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.springframework.util.ClassUtils;
import org.springframework.web.context.request.RequestContextHolder;

/** A {@code get} by hand that found nothing. The thread's next put of its key may be its fill. */
final class Miss {
  private static final boolean WEB =
      ClassUtils.isPresent(
          "org.springframework.web.context.request.RequestContextHolder",
          Miss.class.getClassLoader());

  private static final int MOST = 256;
  private static final ThreadLocal<History> HISTORY = ThreadLocal.withInitial(History::new);

  private static final class History {
    /** Oldest first. */
    final Map<List<Object>, Miss> misses = new LinkedHashMap<>();

    long changes;

    boolean hasCurrentMiss() {
      return misses.values().stream().anyMatch(Miss::isCurrent);
    }
  }

  final Found<Object> found;
  final Moment began;
  private final Object request = request();

  /** Outside a web request, only time can tell that a later put belongs to other work. */
  private final Deadline end = Deadline.in(Loading.AFTER_MISS);

  private final long changesBefore = HISTORY.get().changes;

  private Miss(Found<Object> found, Moment began) {
    this.found = found;
    this.began = began;
  }

  /** Notes how a lookup ended, which may be in a hit. */
  static void note(Engine engine, String key, Found<Object> found, Moment began) {
    Map<List<Object>, Miss> misses = HISTORY.get().misses;
    misses.remove(List.of(engine, key));
    for (var old = misses.values().iterator(); old.hasNext(); old.remove()) {
      if (old.next().isCurrent() && misses.size() < MOST) {
        break;
      }
    }
    if (found.entry() == null) {
      misses.put(List.of(engine, key), new Miss(found, began));
      Loading.lastsWhile(HISTORY.get()::hasCurrentMiss);
    }
  }

  /** Null if this thread's present work has not missed the key. */
  static Miss take(Engine engine, String key) {
    Miss miss = HISTORY.get().misses.remove(List.of(engine, key));
    return miss != null && miss.isCurrent() ? miss : null;
  }

  /** This thread has evicted or put something. */
  static void noteChange() {
    HISTORY.get().changes++;
  }

  private static Object request() {
    return WEB ? RequestContextHolder.getRequestAttributes() : null;
  }

  private boolean isCurrent() {
    return request == request() && (request != null || !end.passed());
  }

  /** Whether it has a token, and its thread has changed nothing since that may have fenced that. */
  boolean isUndisturbed() {
    return found.guard() != null && changesBefore == HISTORY.get().changes;
  }

  /** A put by hand may also be the news of a write, which must then invalidate. */
  boolean looksLikeLoad(View now) {
    return isUndisturbed()
        && (now == null || now.transaction() == null || now.readOnly())
        && found.isIn(now == null ? null : now.transaction());
  }
}
