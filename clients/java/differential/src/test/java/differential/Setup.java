package differential;

import java.util.Locale;

/** The ways that the service is configured. Each is a Spring profile. */
enum Setup {
  DEFAULT,
  /** On the same Redis as {@link #DEFAULT}, so it also serves as a second instance. */
  TRANSACTION_AWARE,
  /** On a static master and replica. */
  REPLICA,
  /** With a {@code CacheErrorHandler}, and a Redis of its own that a case may kill. */
  ERROR_HANDLER;

  String profile() {
    return name().toLowerCase(Locale.ROOT).replace('_', '-');
  }
}
