package io.cacheaside.internal.buffer;

import java.util.List;
import org.springframework.core.Ordered;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/**
 * Keeps what the application's function uses inside the worker's transaction. Anything that was
 * committed apart from the batch's name would be saved again when the batch comes again.
 */
final class Participants implements TransactionSynchronization {
  private static final String MYBATIS = "org.mybatis.spring.SqlSessionHolder";
  private static final String JPA = "org.springframework.orm.jpa.EntityManagerHolder";
  private static final String ADVICE =
      "Use JdbcTemplate, JdbcClient or MyBatis on the worker's DataSource, with no @Transactional";

  /** Kept, as the function may catch it and go on as if it had saved its rows. */
  private IllegalStateException refusal;

  /** Joins the thread's transaction. */
  Participants() {
    TransactionSynchronizationManager.registerSynchronization(this);
  }

  /** First, so that no other has been suspended when this one refuses. */
  @Override
  public int getOrder() {
    return Ordered.HIGHEST_PRECEDENCE;
  }

  /** Spring calls this before REQUIRES_NEW, NOT_SUPPORTED, or any other manager's transaction. */
  @Override
  public void suspend() {
    refusal =
        new IllegalStateException(
            "A buffer's function cannot leave the worker's transaction, nor begin one of JPA's. "
                + ADVICE);
    throw refusal;
  }

  /** Null unless the function has used what it cannot. */
  IllegalStateException refusal() {
    // Such an EntityManager has a connection of its own, and would drop its changes unsaved.
    if (refusal == null && !bound(JPA).isEmpty()) {
      refusal = new IllegalStateException("A buffer's function cannot use JPA. " + ADVICE);
    }
    return refusal;
  }

  /** Such as the listeners of an event that the function has published. */
  boolean haveWorkAtCommit() {
    return TransactionSynchronizationManager.getSynchronizations().size() > 1;
  }

  /** MyBatis may hold statements back until the commit, where no savepoint covers them. */
  @Override
  public void flush() {
    if (refusal() != null) {
      throw refusal;
    }
    bound(MYBATIS).forEach(holder -> call(call(holder, "getSqlSession"), "flushStatements"));
  }

  /** Drops those statements and MyBatis's cache. It leaves the connection to Spring. */
  void discard() {
    bound(MYBATIS).forEach(holder -> call(call(holder, "getSqlSession"), "rollback"));
  }

  private static List<Object> bound(String type) {
    return TransactionSynchronizationManager.getResourceMap().values().stream()
        .filter(resource -> resource.getClass().getName().equals(type))
        .toList();
  }

  private static Object call(Object target, String method) {
    return ReflectionUtils.invokeMethod(
        ClassUtils.getMethod(target.getClass(), method, new Class<?>[0]), target);
  }
}
