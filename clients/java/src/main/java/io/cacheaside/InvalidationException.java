package io.cacheaside;

import io.cacheaside.internal.runtime.Logging;
import java.util.List;

/**
 * Redis did not confirm an invalidation or a purge. The database write is not undone, and other
 * processes may serve old values until a background retry succeeds or their TTL ends.
 */
public class InvalidationException extends CacheasideException {
  private static final long serialVersionUID = 1;

  private final String[] keys;

  /** The keys are empty for a purge. The cause is required. */
  public InvalidationException(List<String> keys, Throwable cause) {
    super(
        "Redis did not confirm "
            + (keys.isEmpty() ? "a purge" : "the invalidation of " + Logging.quote(keys))
            + ": "
            + cause.getMessage(),
        cause);
    this.keys = keys.toArray(String[]::new);
  }

  /** The keys that may still hold old values. Empty for a purge. */
  public List<String> keys() {
    return List.of(keys);
  }
}
