package io.cacheaside;

import java.util.Collection;
import org.redisson.config.BaseConfig;
import org.redisson.config.Config;
import org.redisson.spring.data.connection.RedissonConnectionFactory;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration.WithAuthentication;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisNode;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Each Redis library, with its default settings. */
enum Library {
  LETTUCE,
  JEDIS,
  REDISSON;

  RedisConnectionFactory factory(RedisConfiguration servers) {
    return started(
        switch (this) {
          case LETTUCE -> new LettuceConnectionFactory(servers);
          case JEDIS -> jedis(servers);
          case REDISSON -> new RedissonConnectionFactory(redisson(servers));
        });
  }

  static RedisConnectionFactory started(RedisConnectionFactory factory) {
    return Server.unchecked(
        () -> {
          ((InitializingBean) factory).afterPropertiesSet();
          return factory;
        });
  }

  private static JedisConnectionFactory jedis(RedisConfiguration servers) {
    if (servers instanceof RedisClusterConfiguration cluster) {
      return new JedisConnectionFactory(cluster);
    }
    return servers instanceof RedisSentinelConfiguration sentinels
        ? new JedisConnectionFactory(sentinels)
        : new JedisConnectionFactory((RedisStandaloneConfiguration) servers);
  }

  private static Config redisson(RedisConfiguration servers) {
    Config config = new Config().setNettyThreads(2).setThreads(2);
    BaseConfig<?> common;
    if (servers instanceof RedisClusterConfiguration cluster) {
      common = config.useClusterServers().addNodeAddress(urls(cluster.getClusterNodes()));
    } else if (servers instanceof RedisSentinelConfiguration sentinels) {
      common =
          config
              .useSentinelServers()
              .addSentinelAddress(urls(sentinels.getSentinels()))
              .setCheckSentinelsList(false)
              .setMasterName(sentinels.getMaster().getName())
              .setDatabase(sentinels.getDatabase())
              .setSentinelPassword(new String(sentinels.getSentinelPassword().get()));
    } else if (servers instanceof RedisStaticMasterReplicaConfiguration all) {
      var nodes =
          all.getNodes().stream().map(one -> new RedisNode(one.getHostName(), one.getPort()));
      common = config.useReplicatedServers().addNodeAddress(urls(nodes.toList()));
    } else {
      var one = (RedisStandaloneConfiguration) servers;
      common =
          config
              .setLazyInitialization(true)
              .useSingleServer()
              .setAddress("redis://" + one.getHostName() + ":" + one.getPort())
              .setDatabase(one.getDatabase());
    }
    ((WithAuthentication) servers).getPassword().map(String::new).ifPresent(common::setPassword);
    return config;
  }

  private static String[] urls(Collection<RedisNode> nodes) {
    return nodes.stream().map(node -> "redis://" + node.asString()).toArray(String[]::new);
  }
}
