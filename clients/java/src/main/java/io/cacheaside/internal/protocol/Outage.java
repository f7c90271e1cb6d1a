package io.cacheaside.internal.protocol;

import io.cacheaside.CacheasideException;
import java.util.Set;
import org.springframework.core.NestedExceptionUtils;

/** Redis cannot serve a valid command just now. Reads go to the source instead. */
public final class Outage extends CacheasideException {
  private static final long serialVersionUID = 1;
  static final String NO_MODULE = "This server has not loaded the cacheaside module";
  static final String OLD_MODULE =
      "This server's cacheaside module is missing, or older than the client";
  private static final String PAUSED = "Redis failed a moment ago";
  private static final Set<String> PASSING =
      Set.of(
          "ASK",
          "BUSY",
          "CLUSTERDOWN",
          "INTERNAL",
          "LOADING",
          "MASTERDOWN",
          "MAXHOLDS",
          "MISCONF",
          "MOVED",
          "NOREPLICAS",
          "OOM",
          "READONLY",
          "TRYAGAIN",
          "UNBLOCKED",
          "UNCONFIRMED");

  /** No reply came, as opposed to a prompt refusal such as OOM. */
  final boolean silent;

  private Outage(String message, Throwable cause, boolean silent) {
    super(message, cause);
    this.silent = silent;
  }

  public static Outage silence(Throwable cause) {
    return new Outage(
        "Redis did not answer: " + NestedExceptionUtils.getMostSpecificCause(cause), cause, true);
  }

  public static Outage paused() {
    return of(PAUSED);
  }

  /** One that the client has worked out, as when no server is a primary. */
  public static Outage of(String message) {
    return new Outage(message, null, false);
  }

  /** Whether the command was not even sent, because its server is being left alone. */
  public boolean isPause() {
    return PAUSED.equals(getMessage());
  }

  public static CacheasideException ofReply(Throwable reply) {
    return ofReply(String.valueOf(reply.getMessage()), reply);
  }

  /** An error reply is an outage if it will pass by itself, and otherwise the caller's mistake. */
  public static CacheasideException ofReply(String text, Throwable reply) {
    // The server's own errors for too many clients and for an unknown command have no code.
    if (PASSING.contains(firstWord(text)) || text.startsWith("ERR max number of clients")) {
      return new Outage(text, reply, false);
    }
    if (text.matches("(?is)ERR unknown command .CACHEASIDE\\.(SYNC|NEAR|BUF).*")) {
      return new CacheasideException(OLD_MODULE, reply);
    }
    return new CacheasideException(
        text.matches("(?is)ERR unknown command( .CACHEASIDE\\..*)?") ? NO_MODULE : text, reply);
  }

  static String firstWord(String text) {
    return text.split(" ", 2)[0];
  }
}
