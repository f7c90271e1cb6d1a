package io.cacheaside.internal.buffer;

import java.io.InterruptedIOException;
import java.lang.reflect.Method;
import java.net.SocketException;
import java.sql.SQLException;
import java.sql.SQLRecoverableException;
import java.sql.SQLTransientException;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.TimeoutException;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** Tells an error that is a row's own fault from one that another attempt may get past. */
final class RowErrors {
  private static final int LONGEST_REASON = 1000;

  /** Bad values and failed checks, which MySQL files outside classes 22 and 23. */
  private static final Set<Integer> MYSQL_CODES = Set.of(1265, 1300, 1366, 1411, 3819, 3854);

  private static final Set<String> MYSQL_OTHER_STATES = Set.of("HY000", "01000");

  /** A mistake in the query, which MySQL files in class 23. */
  private static final int MYSQL_AMBIGUOUS_COLUMN = 1052;

  private static final int MYSQL_LOCK_TIMEOUT = 1205;

  /** By name, for Jackson's and Gson's. */
  private static final Set<String> UNPARSED =
      Set.of(
          "NumberFormatException",
          "ArithmeticException",
          "DateTimeException",
          "StreamReadException",
          "MismatchedInputException",
          "JsonSyntaxException");

  private RowErrors() {}

  static boolean isRowsFault(Throwable error) {
    List<Throwable> causes = causes(error);
    // What the database said decides, whatever the application has wrapped it in.
    List<SQLException> said =
        causes.stream()
            .filter(cause -> cause instanceof SQLException sql && sql.getSQLState() != null)
            .map(SQLException.class::cast)
            .toList();
    if (!said.isEmpty()) {
      return said.stream().allMatch(RowErrors::rejectsData);
    }
    if (causes.stream().anyMatch(RowErrors::isOutage)) {
      return false;
    }
    // One that a framework has wrapped is about the code, such as a statement that MyBatis lacks.
    return error instanceof IllegalArgumentException
        || causes.stream()
            .flatMap(RowErrors::types)
            .anyMatch(type -> UNPARSED.contains(type.getSimpleName()));
  }

  static boolean isLockTimeout(Throwable error) {
    return causes(error).stream()
        .anyMatch(
            cause ->
                cause instanceof SQLException sql
                    && ("55P03".equals(sql.getSQLState())
                        || sql.getErrorCode() == MYSQL_LOCK_TIMEOUT));
  }

  private static boolean isOutage(Throwable error) {
    return error instanceof SQLTransientException
        || error instanceof SQLRecoverableException
        || error instanceof SocketException
        || error instanceof InterruptedIOException
        || error instanceof TimeoutException;
  }

  /** PostgreSQL's driver files too many or too few parameters in class 22, without asking. */
  private static boolean isMisusedDriver(SQLException error) {
    Method fromServer = ClassUtils.getMethodIfAvailable(error.getClass(), "getServerErrorMessage");
    return "22023".equals(error.getSQLState())
        && fromServer != null
        && ReflectionUtils.invokeMethod(fromServer, error) == null;
  }

  private static boolean rejectsData(SQLException error) {
    String state = error.getSQLState();
    return state.startsWith("22") && !isMisusedDriver(error)
        || state.startsWith("23") && error.getErrorCode() != MYSQL_AMBIGUOUS_COLUMN
        || MYSQL_OTHER_STATES.contains(state) && MYSQL_CODES.contains(error.getErrorCode());
  }

  private static Stream<Class<?>> types(Throwable error) {
    return Stream.<Class<?>>iterate(error.getClass(), type -> type != null, Class::getSuperclass);
  }

  /** A BatchUpdateException may have the real error as its next one, and not as its cause. */
  private static List<Throwable> causes(Throwable error) {
    List<Throwable> all = new ArrayList<>();
    for (Throwable next = error; next != null && !all.contains(next); ) {
      all.add(next);
      next =
          next.getCause() == null && next instanceof SQLException sql
              ? sql.getNextException()
              : next.getCause();
    }
    return all;
  }

  /** In printable ASCII, which a column of any character set takes, and a log line too. */
  static String reason(Throwable error) {
    String text =
        NestedExceptionUtils.getMostSpecificCause(error)
            .toString()
            .chars()
            .limit(LONGEST_REASON)
            .mapToObj(c -> c >= ' ' && c <= '~' ? Character.toString(c) : "\\u%04x".formatted(c))
            .collect(Collectors.joining());
    return text.substring(0, Math.min(text.length(), LONGEST_REASON));
  }
}
