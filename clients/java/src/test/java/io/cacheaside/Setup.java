package io.cacheaside;

import io.lettuce.core.resource.ClientResources;
import java.time.Duration;
import java.util.List;
import org.springframework.data.redis.connection.ClusterSlotHashUtil;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import redis.clients.jedis.JedisPoolConfig;

/** Each driver on each topology. Tests share the servers, and keep apart by their keys. */
enum Setup {
  LETTUCE,
  JEDIS,
  LETTUCE_CLUSTER,
  JEDIS_CLUSTER;

  /** Long enough that a busy machine is not taken for an outage. */
  static final Duration PATIENT = Duration.ofSeconds(20);

  /** The application's own time-out, which the client must not depend on. */
  static final Duration FACTORY_TIMEOUT = Duration.ofMillis(1500);

  private static final ClientResources RESOURCES = ClientResources.create();
  private RedisConnectionFactory factory;

  private static final class Standalone {
    static final List<Server> NODES = List.of(Server.standalone());
  }

  private static final class Cluster {
    static final List<Server> NODES = Server.cluster();
  }

  boolean isCluster() {
    return this == LETTUCE_CLUSTER || this == JEDIS_CLUSTER;
  }

  List<Server> nodes() {
    return isCluster() ? Cluster.NODES : Standalone.NODES;
  }

  Server nodeOf(String key) {
    int slot = ClusterSlotHashUtil.calculateSlot(key);
    return nodes().get(!isCluster() || slot < 16384 / 3 ? 0 : slot < 2 * 16384 / 3 ? 1 : 2);
  }

  RedisConnectionFactory factory() {
    if (factory == null) {
      factory = factory(nodes(), 0);
    }
    return factory;
  }

  /** Lettuce has one shared socket, and Jedis a pool of four. */
  RedisConnectionFactory factory(List<Server> nodes, int database) {
    var cluster =
        new RedisClusterConfiguration(
            nodes.stream().map(node -> Server.HOST + ":" + node.port).toList());
    var standalone = new RedisStandaloneConfiguration(Server.HOST, nodes.get(0).port);
    standalone.setDatabase(database);
    if (this == LETTUCE || this == LETTUCE_CLUSTER) {
      var settings =
          LettuceClientConfiguration.builder()
              .clientResources(RESOURCES)
              .commandTimeout(FACTORY_TIMEOUT)
              .build();
      var lettuce = new LettuceConnectionFactory(isCluster() ? cluster : standalone, settings);
      lettuce.afterPropertiesSet();
      return lettuce;
    }
    JedisPoolConfig pool = new JedisPoolConfig();
    pool.setMaxTotal(4);
    var settings =
        JedisClientConfiguration.builder()
            .readTimeout(FACTORY_TIMEOUT)
            .usePooling()
            .poolConfig(pool)
            .build();
    var jedis =
        isCluster()
            ? new JedisConnectionFactory(cluster, settings)
            : new JedisConnectionFactory(standalone, settings);
    jedis.afterPropertiesSet();
    return jedis;
  }
}
