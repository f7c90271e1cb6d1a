package io.cacheaside;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.cacheaside.spring.CacheasideCacheManager;
import jakarta.persistence.EntityManagerFactory;
import java.time.Duration;
import java.util.List;
import org.apache.ibatis.annotations.Param;
import org.apache.ibatis.annotations.Update;
import org.apache.ibatis.session.ExecutorType;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.mybatis.spring.SqlSessionFactoryBean;
import org.mybatis.spring.SqlSessionTemplate;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.orm.jpa.JpaTransactionManager;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.SharedEntityManagerCreator;
import org.springframework.orm.jpa.vendor.HibernateJpaVendorAdapter;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionTemplate;

/** A worker among Spring's transactions, caches and beans. */
class WorkerSpringTest extends WorkerFixture {
  interface Items {
    @Update("update item set views = views + #{n} where id = #{id}")
    void add(@Param("id") int id, @Param("n") long n);
  }

  @BeforeEach
  void start() {
    use(Database.H2);
    views.add(1, 1);
  }

  private void assertRefused(Buffer.Saver saver) {
    assertThatThrownBy(views.worker(pool, saver).lease(Duration.ofMillis(1))::flush)
        .hasMessageStartingWith("A buffer's function cannot");
    assertThat(counts()).containsOnly(0L);
    assertThat(deadIds()).isEmpty();
  }

  @Test
  void aTransactionalMethodTakesPartAndCannotCommitByItself() {
    var inner = new TransactionTemplate(new JdbcTransactionManager(pool));
    Buffer.Saver saver = rows -> inner.executeWithoutResult(status -> save(rows));
    inner.setPropagationBehavior(TransactionDefinition.PROPAGATION_REQUIRES_NEW);
    assertRefused(saver);
    inner.setPropagationBehavior(TransactionDefinition.PROPAGATION_NOT_SUPPORTED);
    assertRefused(saver);
    assertRefused(rows -> catchThrowable(() -> saver.save(rows)));
    inner.setPropagationBehavior(TransactionDefinition.PROPAGATION_REQUIRED);
    views.add(2, -1);
    views.add(3, 1);
    views.worker(pool, saver).flush();
    assertThat(counts()).containsExactly(1L, 0L, 1L);
    assertThat(deadIds()).containsExactly("2");
  }

  @Test
  void aJoinedTransactionsErrorCannotBeHidden() {
    var inner = new TransactionTemplate(new JdbcTransactionManager(pool));
    assertRefused(rows -> catchThrowable(() -> inner.execute(status -> broken())));
  }

  @Test
  void noOtherThreadSavesARow() {
    assertRefused(rows -> Waits.spawn(() -> catchThrowable(() -> save(rows))).join());
    worker().flush();
    List.of(1, "x", 2, 3).forEach(id -> views.add(id, 1));
    views.worker(pool, rows -> rows.parallelStream().forEach(row -> save(List.of(row)))).flush();
    assertThat(counts()).containsExactly(2L, 1L, 1L);
    assertThat(deadIds()).containsExactly("x");
  }

  @Test
  void whatAFailedCallLeftForTheCommitIsNotDone() {
    views.add("x", 1);
    views.add(3, 1);
    Buffer.Saver saver =
        rows -> {
          for (Row row : rows) {
            Integer.parseInt(row.id());
            TransactionSynchronizationManager.registerSynchronization(
                new TransactionSynchronization() {
                  @Override
                  public void beforeCommit(boolean readOnly) {
                    save(List.of(row));
                  }
                });
          }
        };
    views.add(2, 1);
    views.worker(pool, saver).flush();
    assertThat(counts()).containsOnly(1L);
    assertThat(deadIds()).containsExactly("x");
  }

  @Test
  void besideJpaJdbcTakesPartAndJpaIsRefused() {
    var bean = new LocalContainerEntityManagerFactoryBean();
    bean.setDataSource(pool);
    bean.setPackagesToScan("none");
    bean.setJpaVendorAdapter(new HibernateJpaVendorAdapter());
    bean.afterPropertiesSet();
    EntityManagerFactory factory = bean.getObject();
    var jpa = new TransactionTemplate(new JpaTransactionManager(factory));
    assertRefused(rows -> jpa.executeWithoutResult(status -> save(rows)));
    assertRefused(rows -> SharedEntityManagerCreator.createSharedEntityManager(factory).clear());
    assertRefused(
        rows -> SharedEntityManagerCreator.createSharedEntityManager(factory).createQuery("bad"));

    jpa.executeWithoutResult(
        status -> {
          status.setRollbackOnly();
          views.add(2, 1);
          worker().flush();
        });
    assertThat(counts()).as("a rollback undoes neither").containsExactly(1L, 1L, 0L);
    bean.destroy();
  }

  @Test
  void statementsThatMyBatisHoldsBackRunOnce() throws Exception {
    var bean = new SqlSessionFactoryBean();
    bean.setDataSource(pool);
    bean.getObject().getConfiguration().addMapper(Items.class);
    Items items =
        new SqlSessionTemplate(bean.getObject(), ExecutorType.BATCH).getMapper(Items.class);
    views.add("x", 1);
    views.add(3, 1);
    views.add(2, -1);
    views
        .worker(pool, rows -> rows.forEach(row -> items.add(Integer.parseInt(row.id()), row.sum())))
        .flush();
    assertThat(counts()).containsExactly(1L, 0L, 1L);
    assertThat(deadIds()).containsExactly("x", "2");
  }

  @Test
  void asABeanItRunsWithTheContextAndEvictsFromASpringCache() {
    var caches =
        new CacheasideCacheManager(
            cache,
            setup.factory(),
            RedisCacheConfiguration.defaultCacheConfig(),
            (name, region) -> region);
    caches.getCache(schema).get(1L, () -> "old");
    BufferWorker worker = worker().invalidates(id -> List.of(caches.key(schema, id)));
    try (var context = new GenericApplicationContext()) {
      context.registerBean(BufferWorker.class, () -> worker);
      context.refresh();
      Waits.until(this::isDrained);
      assertThat(caches.getCache(schema).get(1L, () -> "new")).isEqualTo("new");
    }
    assertThat(worker.isRunning()).isFalse();
  }
}
