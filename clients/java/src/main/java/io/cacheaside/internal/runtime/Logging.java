package io.cacheaside.internal.runtime;

import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;

/** The client's one logger, and how keys appear in messages. */
public final class Logging {
  public static final Log LOG = LogFactory.getLog("io.cacheaside.Cacheaside");

  private Logging() {}

  /** Keys hold users' text, which must not forge or flood log lines. */
  public static String quote(Object keys) {
    String text = keys.toString();
    String start = text.length() > 200 ? text.substring(0, 200) + "..." : text;
    return "'" + start.replaceAll("[\\p{Cc}\\p{Zl}\\p{Zp}]", "?") + "'";
  }
}
