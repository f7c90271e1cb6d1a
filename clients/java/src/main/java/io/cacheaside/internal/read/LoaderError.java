package io.cacheaside.internal.read;

import io.cacheaside.UnavailableException;
import java.net.SocketException;
import java.net.UnknownHostException;
import java.nio.channels.ClosedChannelException;
import java.sql.SQLException;
import java.sql.SQLNonTransientConnectionException;
import java.sql.SQLRecoverableException;
import java.sql.SQLTimeoutException;
import java.sql.SQLTransientConnectionException;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.stream.Stream;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.dao.TransientDataAccessResourceException;
import org.springframework.transaction.CannotCreateTransactionException;

/** Carries a loader's error through the client, so that it arrives as it was thrown. */
final class LoaderError extends RuntimeException {
  private static final long serialVersionUID = 1;
  private static final int MOST_CAUSES = 32;
  private static final List<Class<?>> SOURCE_FAILURES =
      List.of(
          SocketException.class,
          UnknownHostException.class,
          ClosedChannelException.class,
          SQLTransientConnectionException.class,
          SQLNonTransientConnectionException.class,
          SQLRecoverableException.class,
          DataAccessResourceFailureException.class,
          TransientDataAccessResourceException.class,
          CannotCreateTransactionException.class,
          UnavailableException.class);

  /** What the error says about the next caller's chances. */
  enum Kind {
    /** The source is failing, and is left alone for a while. */
    SOURCE,
    /** The caller gave up. */
    CANCELLED,
    /** An ordinary answer, by the region's options. */
    EXPECTED,
    /** It may be this caller's own, such as "not found" or "forbidden". */
    OTHER
  }

  final Kind kind;

  LoaderError(Options<?> options, Throwable error) {
    super(null, error, true, false);
    List<Throwable> causes =
        Stream.iterate(error, Objects::nonNull, Throwable::getCause).limit(MOST_CAUSES).toList();
    if (causes.stream().anyMatch(options.expected)) {
      kind = Kind.EXPECTED;
    } else if (Thread.currentThread().isInterrupted()
        || causes.stream()
            .anyMatch(
                e -> e instanceof InterruptedException || e instanceof CancellationException)) {
      kind = Kind.CANCELLED;
    } else {
      kind = causes.stream().anyMatch(options.backOffOn) ? Kind.SOURCE : Kind.OTHER;
    }
  }

  /**
   * Time-outs go by name, as every HTTP client and driver has its own. SQL state 08 is a
   * connection's.
   */
  static boolean isLostConnectionOrTimeout(Throwable error) {
    // A row's lock that was not obtained says nothing about the source.
    String name = error.getClass().getSimpleName();
    return SOURCE_FAILURES.stream().anyMatch(type -> type.isInstance(error))
        || name.endsWith("TimeoutException") && !name.contains("Lock")
        || error instanceof SQLTimeoutException
        || error instanceof SQLException sql && String.valueOf(sql.getSQLState()).startsWith("08");
  }

  static boolean is(Kind kind, Throwable error) {
    return error instanceof LoaderError own && own.kind == kind;
  }

  static Throwable unwrap(Throwable error) {
    return error instanceof LoaderError ? error.getCause() : error;
  }
}
