package service;

import io.lettuce.core.ReadFrom;
import java.time.Duration;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** The caches' TTLs, and the set-ups that a profile turns on. */
@Configuration
class CacheConfiguration {
  @Bean
  BuilderCustomizer timesToLive() {
    return builder -> {
      RedisCacheConfiguration defaults = builder.cacheDefaults();
      builder
          .withCacheConfiguration("rates", defaults.entryTtl(Duration.ofSeconds(10)))
          .withCacheConfiguration("countries", defaults.entryTtl(Duration.ofDays(1)))
          .withCacheConfiguration("shop:prices", defaults.entryTtl(Duration.ofHours(2)))
          .withCacheConfiguration("shop.stock", defaults.entryTtl(Duration.ofHours(3)))
          .withCacheConfiguration(
              "offers", defaults.entryTtl((key, hours) -> Duration.ofHours((Integer) hours)));
    };
  }

  @Bean
  @Profile("transaction-aware")
  BuilderCustomizer transactionAware() {
    return builder -> builder.transactionAware();
  }

  @Bean
  @Profile("replica")
  LettuceConnectionFactory masterAndReplica(
      @Value("${spring.data.redis.host}") String host,
      @Value("${spring.data.redis.port}") int masterPort,
      @Value("${shop.replica-port}") int replicaPort) {
    // The replica comes first, so that nothing can take the first node for the master.
    var nodes = new RedisStaticMasterReplicaConfiguration(host, replicaPort);
    nodes.addNode(host, masterPort);
    return new LettuceConnectionFactory(
        nodes, LettuceClientConfiguration.builder().readFrom(ReadFrom.REPLICA_PREFERRED).build());
  }
}
