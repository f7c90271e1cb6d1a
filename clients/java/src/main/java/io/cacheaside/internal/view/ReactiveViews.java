package io.cacheaside.internal.view;

import io.cacheaside.internal.connection.Caller;
import io.cacheaside.internal.write.Transaction;
import io.cacheaside.internal.write.Writer;
import java.util.Objects;
import java.util.function.BiFunction;
import org.springframework.core.Ordered;
import org.springframework.transaction.NoTransactionException;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.reactive.TransactionSynchronization;
import org.springframework.transaction.reactive.TransactionSynchronizationManager;
import reactor.core.publisher.Mono;

/** Finds a subscriber's view: the R2DBC or other reactive transaction in its context. */
public final class ReactiveViews {
  private ReactiveViews() {}

  /** Gives each client's view, or null outside a transaction. */
  public static Mono<BiFunction<Views, Caller, View>> current() {
    return TransactionSynchronizationManager.forCurrentTransaction()
        .<BiFunction<Views, Caller, View>>map(
            manager -> (client, caller) -> find(manager, client, caller))
        .onErrorReturn(NoTransactionException.class, (client, caller) -> null);
  }

  private static View find(TransactionSynchronizationManager manager, Views client, Caller caller) {
    // The steps of one transaction can run on several threads at once.
    synchronized (ReactiveViews.class) {
      if (!manager.isActualTransactionActive() || !manager.isSynchronizationActive()) {
        return null;
      }
      for (TransactionSynchronization one : manager.getSynchronizations()) {
        if (one instanceof Ending ending && ending.client == client) {
          return ending.view;
        }
      }
      Integer isolation = manager.getCurrentTransactionIsolationLevel();
      boolean isDirty = Objects.equals(isolation, TransactionDefinition.ISOLATION_READ_UNCOMMITTED);
      View view =
          new View(
              ReactiveBeginnings.LISTENER.oldest(),
              new Transaction(client.invalidator, Writer.newId()),
              manager.isCurrentTransactionReadOnly(),
              () -> isDirty ? Unsaved.ANYTHING : Unsaved.NOTHING);
      manager.registerSynchronization(new Ending(client, caller, view));
      return view;
    }
  }

  private record Ending(Views client, Caller caller, View view)
      implements TransactionSynchronization, Ordered {
    @Override
    public int getOrder() {
      return HIGHEST_PRECEDENCE;
    }

    @Override
    public Mono<Void> afterCommit() {
      return afterCompletion(STATUS_COMMITTED);
    }

    @Override
    public Mono<Void> afterCompletion(int status) {
      if (status == STATUS_UNKNOWN) {
        view.transaction().keepHolds();
      }
      return Mono.fromFuture(
          () -> view.transaction().end(caller, status == STATUS_COMMITTED), true);
    }
  }
}
