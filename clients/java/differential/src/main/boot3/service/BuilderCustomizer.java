package service;

import org.springframework.boot.autoconfigure.cache.RedisCacheManagerBuilderCustomizer;

/** Boot's customizer, under a name that is the same in Boot 3 and Boot 4. */
interface BuilderCustomizer extends RedisCacheManagerBuilderCustomizer {}
