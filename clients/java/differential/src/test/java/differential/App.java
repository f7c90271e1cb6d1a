package differential;

import static differential.Threads.elsewhere;
import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.ReactiveTransactionManager;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.reactive.TransactionalOperator;
import org.springframework.transaction.support.TransactionTemplate;
import service.Application;
import service.Checkpoints;
import service.Names;
import service.Point;
import service.Products;

/** The service, running on one side. It starts at its first use and lasts as long as the JVM. */
final class App {
  private static final Map<List<Object>, App> RUNNING = new HashMap<>();
  private static final Redis SHARED_REDIS = new Redis();

  final Side side;
  final Redis redis;
  final Http http;
  final Products products;
  final Names names;
  final Checkpoints checkpoints;
  private final ConfigurableApplicationContext context;

  private App(Side side, Setup setup) {
    this.side = side;
    redis = setup == Setup.REPLICA || setup == Setup.ERROR_HANDLER ? new Redis() : SHARED_REDIS;
    SpringApplicationBuilder builder =
        new SpringApplicationBuilder(Application.class)
            .registerShutdownHook(false)
            .profiles(setup.profile(), toString())
            .properties(
                "server.port=0",
                "spring.main.banner-mode=off",
                "logging.level.root=warn",
                "spring.autoconfigure.exclude=" + String.join(",", side.exclusions()),
                "spring.datasource.url=" + Database.JDBC_URL,
                "shop.r2dbc-url=" + Database.R2DBC_URL,
                "spring.data.redis.host=" + Processes.HOST,
                "spring.data.redis.port=" + redis.port);
    if (setup == Setup.REPLICA) {
      builder.properties("shop.replica-port=" + redis.newReplica().port);
    }
    if (setup == Setup.ERROR_HANDLER) {
      // By default, Lettuce keeps each command for a minute while Redis is down.
      builder.properties("spring.data.redis.timeout=1s");
    }
    context = builder.run();
    http = new Http(context.getEnvironment().getRequiredProperty("local.server.port"));
    products = bean(Products.class);
    names = bean(Names.class);
    checkpoints = bean(Checkpoints.class);
  }

  static synchronized App of(Side side, Setup setup) {
    assumeTrue(side.isSelected());
    return RUNNING.computeIfAbsent(List.of(side, setup), key -> new App(side, setup));
  }

  <T> T bean(Class<T> type) {
    return context.getBean(type);
  }

  Cache cache(String name) {
    return bean(CacheManager.class).getCache(name);
  }

  /** A product's name, through the cache and JPA. */
  String read(long id, boolean sync) {
    return (sync ? products.findSync(id) : products.find(id)).getName();
  }

  String read(long id) {
    return read(id, true);
  }

  /** A product's name, through the cache and MyBatis. */
  String readName(long id, boolean sync) {
    return sync ? names.findSync(id) : names.find(id);
  }

  int loads(long id) {
    return checkpoints.count(Point.LOADING, id);
  }

  /**
   * Has another thread run the action from start to end, while the next to reach the point waits.
   */
  void meanwhile(Point point, long id, Runnable action) {
    checkpoints.once(point, id, () -> elsewhere(action));
  }

  /** Stops the next thread to reach the point. */
  Gate stopAt(Point point, long id) {
    Gate gate = new Gate();
    checkpoints.once(point, id, gate::pass);
    return gate;
  }

  /** Holds that stock gave the wrong value, so the case is a real race, and that ours did not. */
  void assertOnlyStockIsStale(Object actual, Object stale, Object right) {
    assertThat(actual).as("on %s", this).isEqualTo(side == Side.STOCK ? stale : right);
  }

  TransactionTemplate transaction() {
    return transaction(Propagation.REQUIRED);
  }

  TransactionTemplate transaction(Propagation propagation) {
    return template("transactionManager", propagation);
  }

  TransactionTemplate readOnlyTransaction() {
    TransactionTemplate template = transaction();
    template.setReadOnly(true);
    return template;
  }

  TransactionTemplate jdbcTransaction(Propagation propagation) {
    return template("jdbcTransactions", propagation);
  }

  Duration timeToLive(String cache, long id) {
    String key = side.keyPrefix() + cache + "::" + id;
    return Duration.ofMillis(bean(StringRedisTemplate.class).getExpire(key, TimeUnit.MILLISECONDS));
  }

  private TransactionTemplate template(String manager, Propagation propagation) {
    var template =
        new TransactionTemplate(context.getBean(manager, PlatformTransactionManager.class));
    template.setPropagationBehavior(propagation.value());
    return template;
  }

  @Override
  public String toString() {
    return side.name().toLowerCase(Locale.ROOT);
  }

  TransactionalOperator reactiveTransaction() {
    return TransactionalOperator.create(
        context.getBean("reactiveTransactions", ReactiveTransactionManager.class));
  }
}
