// A client of the kernel's verbs, which logs each device that it is given.

#include <linux/module.h>
#include <rdma/ib_verbs.h>

static int greet(struct ib_device *device)
{
	pr_info("ib_hello: %s has %u port(s)\n", dev_name(&device->dev), device->phys_port_cnt);
	return 0;
}

static struct ib_client client = { .name = "ib_hello", .add = greet };

module_driver(client, ib_register_client, ib_unregister_client);
MODULE_DESCRIPTION("Logs each InfiniBand device");
MODULE_LICENSE("Dual MIT/GPL");
