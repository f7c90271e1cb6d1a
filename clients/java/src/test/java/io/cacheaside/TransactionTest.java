package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.DriverManagerDataSource;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

/** Transactions on a real database, at REPEATABLE READ. */
class TransactionTest extends ClientTest {
  private final DriverManagerDataSource database =
      new DriverManagerDataSource("jdbc:h2:mem:" + UUID.randomUUID() + ";DB_CLOSE_DELAY=-1");
  private final JdbcTemplate jdbc = new JdbcTemplate(database);
  private final JdbcTransactionManager manager = new JdbcTransactionManager(database);
  private final TransactionTemplate transaction = new TransactionTemplate(manager);

  @BeforeEach
  void createRow() {
    use(Setup.LETTUCE);
    cache.observe(manager);
    transaction.setIsolationLevel(TransactionDefinition.ISOLATION_REPEATABLE_READ);
    jdbc.execute("create table shop (name varchar); insert into shop values ('old')");
    // A view is fenced by a start of the server in its own millisecond.
    Waits.sleep(5);
  }

  private String select() {
    return jdbc.queryForObject("select name from shop", String.class);
  }

  private String update(String name) {
    jdbc.update("update shop set name = ?", name);
    return name;
  }

  private String read() {
    return texts.get(key, this::select);
  }

  private static void afterCommit(Runnable callback) {
    TransactionSynchronizationManager.registerSynchronization(
        new TransactionSynchronization() {
          @Override
          public void afterCommit() {
            callback.run();
          }
        });
  }

  private String readInTransaction() {
    return transaction.execute(status -> read());
  }

  @Test
  void aTransactionFillsAtItsFirstMissButOnlyAtTheCommit() {
    transaction.executeWithoutResult(
        status -> {
          read();
          assertThat(peek(key)).isEqualTo("miss null");
        });
    assertThat(peek(key)).isEqualTo("hit old");
    assertThat(transaction.<String>execute(status -> texts.get(key, Gate::never))).isEqualTo("old");
  }

  @Test
  void aReadOnlyTransactionFillsAtOnceAndMayRollBack() {
    transaction.setReadOnly(true);
    transaction.executeWithoutResult(
        status -> {
          read();
          assertThat(peek(key)).isEqualTo("hit old");
          status.setRollbackOnly();
        });
  }

  @Test
  void aTransactionKeepsWhatItLoadedUntilSomebodyChangesIt() {
    transaction.setIsolationLevel(TransactionDefinition.ISOLATION_READ_COMMITTED);
    Region<String> tagged = texts.tags(prefix);
    transaction.executeWithoutResult(
        status -> {
          tagged.get(key, this::select);
          assertThat(tagged.get(key, Gate::never)).isEqualTo("old");
          Waits.spawn(() -> cache.write(key, () -> update("second"))).join();
          assertThat(tagged.get(key, this::select)).isEqualTo("second");
          CompletableFuture.runAsync(
                  () -> {
                    update("third");
                    cache.purge(Purge.tags(prefix));
                  })
              .join();
          assertThat(tagged.get(key, this::select)).isEqualTo("third");
          cache.write(key, () -> update("own"));
          assertThat(tagged.get(key, this::select)).isEqualTo("own");
          assertThat(tagged.get(key, Gate::never)).isEqualTo("own");
        });
    assertThat(peek(key)).isEqualTo("miss null");
  }

  @Test
  void aTransactionOfAnotherManagerInsideOneLeavesTheDecisionToIt() {
    var other = new JdbcTransactionManager(new DriverManagerDataSource("jdbc:h2:mem:"));
    cache.observe(other);
    transaction.executeWithoutResult(
        outer -> {
          update("uncommitted");
          new TransactionTemplate(other).execute(inner -> read());
          outer.setRollbackOnly();
        });
    assertThat(peek(key)).isEqualTo("miss null");
  }

  @Test
  void aBatchInATransactionFillsInTheSameWay() {
    transaction.execute(
        status -> texts.getMany(List.of(1, 2), this::keyOf, ids -> Map.of(1, select())));
    assertThat(List.of(peek(keyOf(1)), peek(keyOf(2)))).containsExactly("hit old", "hit null");
  }

  @Test
  void aSnapshotOlderThanTheTokenIsNeverCached() {
    for (int round = 0; round < 3; round++) {
      String name = "name " + round;
      transaction.executeWithoutResult(
          status -> {
            String snapshot = select();
            Waits.spawn(() -> cache.write(key, () -> update(name))).join();
            assertThat(read()).isEqualTo(snapshot);
          });
      assertThat(peek(key)).isEqualTo("miss null");
    }
  }

  @Test
  void dataFromATransactionThatRollsBackIsNeverCached() {
    transaction.executeWithoutResult(
        status -> {
          update("uncommitted");
          assertThat(read()).isEqualTo("uncommitted");
          status.setRollbackOnly();
        });
    assertThat(probe(key)).isEqualTo("miss");
  }

  @Test
  void dataFromALoadersOwnTransactionThatRollsBackIsNeverCached() {
    texts.get(
        key,
        () ->
            transaction.execute(
                status -> {
                  status.setRollbackOnly();
                  return update("uncommitted");
                }));
    assertThat(probe(key)).isEqualTo("miss");
  }

  @Test
  void dataFromASavepointThatRollsBackIsNeverCached() {
    TransactionTemplate nested = new TransactionTemplate(manager);
    nested.setPropagationBehavior(TransactionDefinition.PROPAGATION_NESTED);
    transaction.executeWithoutResult(
        outer ->
            nested.executeWithoutResult(
                inner -> {
                  update("uncommitted");
                  read();
                  inner.setRollbackOnly();
                }));
    assertThat(peek(key)).isEqualTo("miss null");
  }

  @Test
  void aTransactionNeitherWaitsForALoadNorKeepsOthersWaiting() {
    transaction.executeWithoutResult(
        status -> {
          read();
          assertThat(probe(key)).isEqualTo("miss");
        });
    setup.nodeOf(key).call("CACHEASIDE.GET", key, "LEASE", "600000");
    assertThat(readInTransaction()).isEqualTo("old");
  }

  @Test
  void aBatchWhoseOwnLoadTookAConnectionWaitsForNobody() {
    setup.nodeOf(key).call("CACHEASIDE.GET", keyOf(2), "LEASE", "600000");
    transaction.setPropagationBehavior(TransactionDefinition.PROPAGATION_SUPPORTS);
    transaction.setIsolationLevel(TransactionDefinition.ISOLATION_DEFAULT);
    Map<Integer, String> rows =
        transaction.execute(
            status ->
                texts.getMany(List.of(1, 2), this::keyOf, ids -> Map.of(ids.get(0), select())));
    assertThat(rows).containsOnlyKeys(1, 2);
  }

  @Test
  void aKeyIsHeldUntilTheCommitAndTheWriterReadsItsOwnWrite() {
    read();
    transaction.executeWithoutResult(
        status -> {
          cache.write(key, () -> update("new"));
          assertThat(read()).isEqualTo("new");
          assertThat(Waits.spawn(this::read).join()).isEqualTo("old");
          assertThat(peek(key)).isEqualTo("miss null");
        });
    assertThat(read()).isEqualTo("new");
    assertThat(peek(key)).isEqualTo("hit new");
  }

  @Test
  void aTransactionMayInvalidateOneKeyMoreOftenThanTheServerHasHolds() {
    read();
    transaction.executeWithoutResult(
        status -> {
          update("new");
          for (int i = 0; i < 1030; i++) {
            cache.invalidate(key);
          }
        });
    assertThat(read()).isEqualTo("new");
    assertThat(peek(key)).isEqualTo("hit new");
  }

  @Test
  void aPurgeWaitsForTheCommitAndTheWriterReadsItsOwnWrite() {
    read();
    transaction.executeWithoutResult(
        status -> {
          update("new");
          cache.purge(Purge.prefixes(prefix));
          assertThat(read()).isEqualTo("new");
          assertThat(Waits.spawn(this::read).join()).isEqualTo("old");
        });
    assertThat(read()).isEqualTo("new");
  }

  @Test
  void aRollbackEndsTheHoldAndAnnouncesNeitherRowNorVersion() {
    transaction.executeWithoutResult(
        status -> {
          versioned().writeThrough(key, () -> "row@9");
          status.setRollbackOnly();
        });
    assertThat(versioned().get(key, () -> "row@8")).isEqualTo("row@8");
    assertThat(peek(key)).isEqualTo("hit row@8");
    transaction.execute(status -> versioned().writeThrough(key, () -> "row@9"));
    assertThat(peek(key)).isEqualTo("hit row@9");
  }

  @Test
  void anInvalidationFromAnAfterCommitCallbackIsNotLost() {
    read();
    transaction.executeWithoutResult(status -> afterCommit(() -> cache.invalidate(key)));
    assertThat(peek(key)).isEqualTo("miss null");
  }

  @Test
  void aFailedInvalidationIsThrownByTheCommitAfterTheApplicationsCallbacks() {
    AtomicBoolean calledBack = new AtomicBoolean();
    try (Server server = Server.standalone()) {
      use(Cacheaside.builder(Setup.LETTUCE.factory(List.of(server), 0)));
      assertThatThrownBy(
              () ->
                  transaction.executeWithoutResult(
                      status -> {
                        cache.write(key, () -> update("new"));
                        afterCommit(() -> calledBack.set(true));
                        server.kill();
                      }))
          .isInstanceOf(InvalidationException.class);
      assertThat(calledBack).isTrue();
      assertThat(select()).isEqualTo("new");
    }
  }

  @Test
  void withoutObservingTheManagerNothingLoadedInATransactionIsCached() {
    new TransactionTemplate(new JdbcTransactionManager(database)).execute(status -> read());
    assertThat(peek(key)).isEqualTo("miss null");
  }

  @Test
  void aPreloadOrAFilterIsRefusedInATransaction() {
    transaction.executeWithoutResult(
        status -> {
          assertThatThrownBy(() -> texts.preload(List.of(1), this::keyOf, ids -> Gate.never()))
              .hasMessageContaining("transaction");
          assertThatThrownBy(() -> cache.filter(prefix).build(1, HOUR, Gate::never))
              .hasMessageContaining("transaction");
        });
  }
}
