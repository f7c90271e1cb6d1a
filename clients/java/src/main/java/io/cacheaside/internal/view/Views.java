package io.cacheaside.internal.view;

import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.write.Invalidator;
import io.cacheaside.internal.write.Moment;
import io.cacheaside.internal.write.Transaction;
import io.cacheaside.internal.write.Writer;
import java.util.Objects;
import java.util.Set;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.util.Assert;

/** Finds the calling thread's view. */
public final class Views {
  private static final Set<String> HOLDERS =
      Set.of(
          "org.springframework.jdbc.datasource.ConnectionHolder",
          "org.mybatis.spring.SqlSessionHolder");

  /** When this thread was last seen with no connection or MyBatis session bound to it. */
  private static final ThreadLocal<Moment> UNBOUND_AT = new ThreadLocal<>();

  final Invalidator invalidator;
  final Caller blocking;

  public Views(Invalidator invalidator, Caller blocking) {
    this.invalidator = invalidator;
    this.blocking = blocking;
  }

  /** Null if the thread has read nothing that it could show again, and holds no connection. */
  public View current() {
    ThreadTransaction open = ThreadTransaction.current();
    if (open != null) {
      Integer isolation = TransactionSynchronizationManager.getCurrentTransactionIsolationLevel();
      boolean isDirty = Objects.equals(isolation, TransactionDefinition.ISOLATION_READ_UNCOMMITTED);
      return new View(
          open.began,
          open.of(this),
          open.isInnermost() && TransactionSynchronizationManager.isCurrentTransactionReadOnly(),
          isDirty ? () -> Unsaved.ANYTHING : Sessions::unsaved);
    }
    if (TransactionSynchronizationManager.isActualTransactionActive()) {
      // It has ended, and its connection stays bound while its last callbacks run.
      return new View(Moment.now(), null, false, () -> Unsaved.ANYTHING);
    }
    Moment now = Moment.now();
    Moment began = Sessions.began(boundSince(now));
    return began == now && !ThreadTransaction.isAnyOpen()
        ? null
        : new View(began, null, false, Sessions::unsaved);
  }

  /** The calling thread's transaction, if it has used this client. Far cheaper than a view. */
  public Transaction usedTransaction() {
    return ThreadTransaction.usedBy(this);
  }

  /** The calling thread, as the maker of a change. */
  public Writer writer() {
    ThreadTransaction open = ThreadTransaction.current();
    return new Writer(blocking, open == null ? null : open.of(this), Writer.threadId());
  }

  /** Call it as a scope such as SUPPORTS opens, of which Spring tells no listener. */
  public static void noteScope() {
    boundSince(Moment.now());
  }

  /** Such a scope binds a connection and a MyBatis session, with its cache, at their first use. */
  private static Moment boundSince(Moment now) {
    for (Object resource : TransactionSynchronizationManager.getResourceMap().values()) {
      if (HOLDERS.contains(resource.getClass().getName())) {
        return UNBOUND_AT.get();
      }
    }
    // A transaction unbinds what the scope around it had, and only for a while.
    if (!ThreadTransaction.isAnyOpen()) {
      UNBOUND_AT.set(now);
    }
    return now;
  }

  public static void refuseInside(String operation) {
    Assert.state(
        !TransactionSynchronizationManager.isActualTransactionActive(),
        () -> operation + " cannot run in a transaction, whose snapshot may be out of date");
  }
}
