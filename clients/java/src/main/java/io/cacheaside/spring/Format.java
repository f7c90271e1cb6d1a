package io.cacheaside.spring;

import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.serializer.RedisSerializer;

/** Makes keys and values just as Spring's own Redis cache does with the same configuration. */
final class Format implements RedisSerializer<Object> {
  /** Keeps these keys apart from the strings that a RedisCacheManager may have left. */
  private static final String NAMESPACE = "cacheaside:";

  private final Converter converter;
  private final String prefix;

  Format(String name, RedisCacheWriter unused, RedisCacheConfiguration config) {
    converter = new Converter(name, unused, config);
    prefix = NAMESPACE + (config.usePrefix() ? config.getKeyPrefixFor(name) : "");
  }

  String prefix() {
    return prefix;
  }

  String key(Object key) {
    return prefix + converter.text(key);
  }

  @Override
  public byte[] serialize(Object value) {
    return converter.bytes(value);
  }

  @Override
  public Object deserialize(byte[] bytes) {
    return converter.value(bytes);
  }

  /** Spring's conversions are protected methods. None of them touches Redis. */
  private static final class Converter extends RedisCache {
    Converter(String name, RedisCacheWriter unused, RedisCacheConfiguration config) {
      super(name, unused, config);
    }

    String text(Object key) {
      return convertKey(key);
    }

    byte[] bytes(Object value) {
      return serializeCacheValue(value);
    }

    Object value(byte[] bytes) {
      return deserializeCacheValue(bytes);
    }
  }
}
